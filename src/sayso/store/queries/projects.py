"""Projects. A project's settings, rules and resume secret are encrypted together in `sealed_settings`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import bindparam, insert, select, update

from sayso.domain.access import PROJECT_ROLES_ASCENDING, ProjectRole, User
from sayso.domain.project import Project, ProjectConfig
from sayso.domain.rules import RuleSet
from sayso.protocol.exact_json import JsonObject, dumps, loads
from sayso.store.engine.database import Transaction
from sayso.store.engine.encryption import SecretCipher
from sayso.store.engine.statement import Row, Statement, bind_columns
from sayso.store.queries.lock_queues import JoinsLockQueue
from sayso.store.queries.roles import project_roles, select_joined_project_ids, select_user_roles
from sayso.store.queries.sweeps import DECODE_ERRORS
from sayso.store.tables import projects, rule_sets

PROJECT_COLUMNS = (projects.c.id, projects.c.origin, projects.c.sealed_settings)

_this_project = projects.c.id == bindparam("project_id")

_GET = Statement(select(*PROJECT_COLUMNS).where(_this_project))
_LOCK = Statement(
    select(*PROJECT_COLUMNS)
    .where(_this_project, JoinsLockQueue(projects.c.id, "exclusive"))
    .with_for_update(key_share=True)
)
_TRY_LOCK_SHARED = Statement(
    select(*PROJECT_COLUMNS)
    .where(_this_project, JoinsLockQueue(projects.c.id, "try_shared"))
    .with_for_update(read=True, skip_locked=True)
)
_LIST_ALL = Statement(select(*PROJECT_COLUMNS))
_LIST_JOINED = Statement(
    select_user_roles("user_id", *PROJECT_COLUMNS, project_roles.c.role).where(
        project_roles.c.project_id == projects.c.id
    )
)
_select_names = select(projects.c.id, projects.c.name)
_LIST_NAMES = Statement(_select_names)
_LIST_JOINED_NAMES = Statement(_select_names.where(projects.c.id.in_(select_joined_project_ids("user_id"))))
_INSERT_RULE_SET = Statement(insert(rule_sets))
_GET_RULE_SET = Statement(
    select(rule_sets.c.rules).where(
        rule_sets.c.project_id == bindparam("project_id"), rule_sets.c.version == bindparam("version")
    )
)
_INSERT = Statement(insert(projects).values(bind_columns("id", "name", "origin", "sealed_settings", "created_at")))
_UPDATE = Statement(update(projects).where(_this_project).values(bind_columns("name", "sealed_settings")))


@lru_cache(maxsize=4096)
def decode_project(cipher: SecretCipher, project_id: str, origin: str, sealed_settings: bytes) -> Project:
    """Every save produces a new ciphertext, which is part of the cache key, so a cached project is never stale."""
    stored = loads(cipher.decrypt(sealed_settings, project_id))
    config, rules = ProjectConfig.parse(stored["values"]), RuleSet.parse(stored["rules"])
    stale_since = stored.get("listingsStaleSince", 0)  # Version 0.1.0 stored its listings unredacted.
    return Project(project_id, origin, stored["resumeSecret"], stored["values"], config, rules, stale_since)


def encrypt_project(cipher: SecretCipher, project: Project) -> bytes:
    return cipher.encrypt(
        dumps(
            {
                "resumeSecret": project.resume_secret,
                "values": project.values,
                "rules": project.rules.dump_by_alias(),
                "listingsStaleSince": project.listings_stale_since,
            }
        ),
        project.id,
    )


def get_project(tx: Transaction, project_id: str, *, lock: bool = False) -> Project | None:
    row = tx.fetch_one(_LOCK if lock else _GET, project_id=project_id)
    return decode_project(tx.cipher, *row) if row else None


def get_existing_project(tx: Transaction, project_id: str) -> Project:
    """`project_id` comes from a stored row. Projects are never deleted."""
    [row] = tx.fetch_all(_GET, project_id=project_id)
    return decode_project(tx.cipher, *row)


def find_decodable_project(tx: Transaction, project_id: str) -> Project | None:
    """Return None if the settings cannot be decrypted or parsed. For views that span several projects."""
    with suppress(*DECODE_ERRORS):
        return get_existing_project(tx, project_id)
    return None


def is_project_paused(tx: Transaction, project_id: str) -> bool:
    project = find_decodable_project(tx, project_id)
    return project is not None and project.config.paused


def iter_decodable_projects(tx: Transaction) -> Iterator[Project]:
    for row in tx.fetch_all(_LIST_ALL):
        with suppress(*DECODE_ERRORS):
            yield decode_project(tx.cipher, *row)


def try_lock_settings(tx: Transaction, project_id: str) -> Project | None:
    """Take a shared lock that blocks settings changes until this transaction ends.

    Return None without waiting if a change is in progress or waiting, since that can take seconds.
    """
    row = tx.fetch_one(_TRY_LOCK_SHARED, project_id=project_id)
    return decode_project(tx.cipher, *row) if row else None


def list_visible_projects(tx: Transaction, user: User) -> list[tuple[Project, ProjectRole]]:
    """Projects that cannot be decoded are omitted. `get_project_names` includes them."""
    rows: list[Row] = (
        [(*row, "admin") for row in tx.fetch_all(_LIST_ALL)]
        if user.is_admin
        else tx.fetch_all(_LIST_JOINED, user_id=user.id)
    )
    # A user has a row for each source of a role. The highest sorts last, and overwrites the others.
    rows.sort(key=lambda row: PROJECT_ROLES_ASCENDING.index(row[-1]))
    roles = {project_id: role for project_id, _, _, role in rows}
    visible_projects = []
    for project_id, origin, sealed_settings, _ in {row[0]: row for row in rows}.values():
        with suppress(*DECODE_ERRORS):
            visible_projects.append(decode_project(tx.cipher, project_id, origin, sealed_settings))
    visible_projects.sort(key=lambda project: (project.config.name.casefold(), project.id))
    return [(project, roles[project.id]) for project in visible_projects]


def get_project_names(tx: Transaction, user: User) -> dict[str, str]:
    """Return the names of the user's projects by id, sorted by name. No settings are decrypted."""
    names: dict[str, str] = dict(tx.fetch_all(_LIST_NAMES if user.is_admin else _LIST_JOINED_NAMES, user_id=user.id))
    sorted_ids = sorted(names, key=lambda project_id: names[project_id].casefold())
    return {project_id: names[project_id] for project_id in sorted_ids}


def insert_project(tx: Transaction, project: Project) -> None:
    values = {"id": project.id, "name": project.config.name, "origin": project.origin}
    tx.execute(_INSERT, **values, sealed_settings=encrypt_project(tx.cipher, project), created_at=tx.now)


def update_project(tx: Transaction, project: Project) -> None:
    tx.execute(
        _UPDATE, project_id=project.id, name=project.config.name, sealed_settings=encrypt_project(tx.cipher, project)
    )


def insert_rule_set(tx: Transaction, project: Project) -> None:
    tx.execute(
        _INSERT_RULE_SET,
        project_id=project.id,
        version=project.rules.version,
        rules=dumps(project.rules.dump_by_alias()),
    )


def get_stored_rules(tx: Transaction, project_id: str, version: int) -> list[JsonObject]:
    """Return the rules of `version` without validating them. A version below 1 has none."""
    if version < 1:
        return []
    [(encoded_rules,)] = tx.fetch_all(_GET_RULE_SET, project_id=project_id, version=version)
    return list(loads(encoded_rules)["rules"])


def get_rule_set(tx: Transaction, project: Project, version: int) -> RuleSet:
    if version == project.rules.version:
        return project.rules
    [(encoded_rules,)] = tx.fetch_all(_GET_RULE_SET, project_id=project.id, version=version)
    return RuleSet.parse(loads(encoded_rules))
