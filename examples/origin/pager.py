"""An origin from another package. Its entry point: `pager = "pager:Pager"`, in the group `sayso.origins`."""

from sayso.origins.base import Id, Origin, OriginFields, Reading, ServerSettings, required
from sayso.origins.server import Server, judge, segment


class PagerFields(OriginFields):
    ticket: Id


class Pager(Origin):
    name = "pager"
    title = "Pager"
    fields = PagerFields
    settings = ServerSettings

    def read(self, fields, settings):
        return Reading(fields.ticket, address=("baseUrl", required(settings.base_url, "baseUrl")))

    async def resume(self, call):
        """The PUT is idempotent, so a retry with `call.in_doubt` set needs no duplicate check."""
        path = f"/tickets/{segment(call.fields.ticket)}"
        return judge(await Server.of_run(call).send("PUT", path, {"approved": call.answer.approves}))
