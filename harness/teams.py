"""Creates teams through the API, and seeds a large directory of users with SQL."""

import secrets
from urllib.parse import quote

from harness.instance import assert_json_response
from harness.rows import execute_sql


class Team:
    def __init__(self, instance, *members, name=None):
        self._owner = instance.owner
        created_team = assert_json_response(self._owner.post("/teams", {"name": name or secrets.token_hex(6)}))
        self.id, self.name = created_team["id"], created_team["name"]
        self.path = f"/teams/{quote(self.name, safe='')}"
        for user in members:
            self.add_member(user)

    def add_member(self, user):
        assert_json_response(self._owner.call("PUT", f"{self.path}/members/{user.id}"))

    def remove_member(self, user):
        assert_json_response(self._owner.call("DELETE", f"{self.path}/members/{user.id}"))

    def set_role(self, project, role):
        path = f"/projects/{project.id}/members/{quote(self.id, safe='')}"
        return assert_json_response(self._owner.call("PUT", path, {"role": role}))


def seed_directory(instance, project_id, user_count, team_count):
    """Insert users, each in two of the teams `team:0`, `team:1`…, and make every team a reviewer in the project."""

    def insert_rows(table_and_columns, rows):
        execute_sql(instance, f"INSERT INTO {table_and_columns} VALUES {', '.join(map(repr, rows))}")

    user_ids = [f"usr_{index:032x}" for index in range(user_count)]
    insert_rows(
        "users (id, email, name, role, created_at)",
        [(user_id, f"user{index}@example.com", f"Üser {index}", "member", 0) for index, user_id in enumerate(user_ids)],
    )
    insert_rows("teams (reference, name, created_at)", [(f"team:{n}", str(n), 0) for n in range(team_count)])
    insert_rows(
        "project_teams (team, project_id, role)", [(f"team:{n}", project_id, "user") for n in range(team_count)]
    )
    insert_rows(
        "team_members (user_id, team, source)",
        {
            (user_id, f"team:{(index + offset) % team_count}", "provider")
            for index, user_id in enumerate(user_ids)
            for offset in (0, 1)
        },
    )
