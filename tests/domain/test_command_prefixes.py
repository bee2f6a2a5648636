import pytest

from sayso.domain.command_prefixes import get_prefix_refusal

SPECIFIC_PREFIXES = """ls
pytest -q
git status
npm test
npm run build
uv run pytest
python -m pytest
python3.15 manage.py test
bash ./check.sh
npx eslint
git bisect good
git config user.name
uv tool run ruff
docker compose ps
docker exec web ls
kubectl exec web -- ls
./gradlew test"""

OPEN_ENDED_PREFIXES = """bash
/bin/BASH
'bash' -c
sh +x
sudo
sudo -u root ls
/usr/bin/env
xargs -0
timeout 5
find .
python3.15
python.exe -c
python -m
node -e
git
git -c
npm exec
npx
npx --yes
uv run
uv run python
uv run uv run bash
docker run
docker run alpine
docker run -v data alpine
docker exec web
docker exec web sh -c
docker container exec web
docker compose
docker-compose run web
kubectl exec web --
git config
git config --global
git bisect
git bisect run
git submodule foreach
uv tool run
deno eval 1"""


@pytest.mark.parametrize("prefix", SPECIFIC_PREFIXES.splitlines())
def test_prefix_that_names_a_specific_program_is_allowed(prefix):
    assert get_prefix_refusal(prefix) is None


@pytest.mark.parametrize("prefix", OPEN_ENDED_PREFIXES.splitlines())
def test_prefix_that_runs_its_operands_is_refused(prefix):
    assert get_prefix_refusal(prefix).startswith("would allow any program")


@pytest.mark.parametrize("prefix", ["", " ", "''", "ls;", "ls | cat", "A=b ls", "ls $HOME"])
def test_prefix_that_is_not_one_simple_command_is_refused(prefix):
    assert get_prefix_refusal(prefix).startswith("must be one simple command")
