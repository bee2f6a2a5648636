"""Simulated agents. Each creates sample approvals, verifies their callbacks and reports what it would do."""

from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from standardwebhooks import Webhook, WebhookVerificationError

from sayso.demo.samples import APPLICATION_SAMPLES, CODING_RUN_FIELDS, CODING_SAMPLES, READ_ONLY_COMMAND, Sample
from sayso.domain.access import ProjectKey, User
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.executions import ResultRequest
from sayso.runtime.request_body import read_bytes
from sayso.services.approvals import creation, results
from sayso.services.core.context import Context
from sayso.services.projects import project_management
from sayso.services.projects.project_management import NewProject


@dataclass
class DemoAgent:
    """The agent of one project. It receives callbacks at `path`."""

    key: ProjectKey
    samples: list[Sample]

    @property
    def path(self) -> str:
        return f"/demo/agent/{self.key.project.id}"

    async def submit_samples(self, ctx: Context) -> None:
        for index, sample in enumerate(self.samples):
            run_fields = {"runId": f"demo-run-{index + 1}", "resumeUrl": ctx.settings.public_url + self.path}
            body = run_fields | sample.envelope | {"stepId": str(index), "metadata": {"sample": index}}
            await creation.create_approval(ctx, self.key, body, options=creation.CreationOptions(is_from_loopback=True))

    async def handle_callback(self, request: Request) -> Response:
        try:
            payload = Webhook(self.key.project.resume_secret).verify(await read_bytes(request), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            return PlainTextResponse("The callback's signature is invalid.", 401)
        report = _build_report(self.samples[int(payload["metadata"]["sample"])], payload)
        print(report, flush=True)
        return PlainTextResponse(report)


async def start_agents(ctx: Context, owner: User) -> list[DemoAgent]:
    coding_key = await _create_project(ctx, owner, {"name": "Demo coding agent", "codingAgent": True})
    accepted = await creation.create_approval(ctx, coding_key, READ_ONLY_COMMAND | CODING_RUN_FIELDS)
    await results.report_result(ctx, coding_key, accepted.approval.id, ResultRequest.parse({"status": "succeeded"}))
    application_key = await _create_project(ctx, owner, {"name": "Demo agent"})
    agents = [DemoAgent(coding_key, CODING_SAMPLES), DemoAgent(application_key, APPLICATION_SAMPLES)]
    for agent in agents:
        await agent.submit_samples(ctx)
    return agents


async def _create_project(ctx: Context, owner: User, fields: JsonObject) -> ProjectKey:
    created = await project_management.create_project(ctx, owner, NewProject.parse(fields))
    return ProjectKey(created.key.credential.id, created.project, created.key.credential.name)


def _build_report(sample: Sample, payload: JsonObject) -> str:
    action = sample.envelope["action"]
    if payload["decision"] in ("accept", "edit"):
        return "The demo agent resumed and " + sample.report_template.format_map(
            payload.get("editedArgs", action["args"])
        )
    feedback = payload.get("response") or payload.get("reason")
    return f"The demo agent resumed and did not run {action['name']}." + (
        f" It was told: {feedback!r}" if feedback else ""
    )
