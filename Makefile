PYTHON ?= python3
BIN := .venv/bin
UV := .tools/uv/bin/uv

.PHONY: run test lint bench chaos installs pins tools

run: .venv/installed-run
	@$(BIN)/sayso serve --demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	@# Compile once, so that the many servers that the tests start can load bytecode.
	@$(BIN)/python -m compileall -q src harness
	$(BIN)/pytest -n 4 --dist worksteal -q -ra $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/installed-dev .tools/peer/installed .tools/peer-mcp/installed $(if $(filter gates,$(WHAT)),.tools/typescript/installed)
	$(BIN)/python -m bench$(if $(WHAT),.$(WHAT)) $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

installs: .venv/installed-dev
	$(BIN)/python -m tests.installs $(ARGS)

# The third-party servers that integration tests run against, in separate environments. Requires micromamba.
tools: $(patsubst %,.tools/%/installed,servers langgraph hermes oidc-provider mastra mastra-old typescript coding-agents mcp-node mcp-git)

NPM := PATH="$(CURDIR)/.tools/servers/bin:$$PATH" npm --loglevel=error --no-audit --no-fund
TYPESCRIPT_CLIENT := .tools/sayso-client-0.1.0.tgz

.tools/servers/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		minio-server garage temporalio-cli nodejs=26 python=3.13 ntfy nginx docker-compose
	@touch $@

.tools/langgraph/installed .tools/hermes/installed: SDK := --editable clients/python
.tools/langgraph/installed .tools/hermes/installed: clients/python/pyproject.toml
# Hermes requires Python 3.13 or older.
.tools/hermes/installed: PYTHON_OPTION := --python .tools/servers/bin/python
.tools/hermes/installed: | .tools/servers/installed
.tools/%/installed: requirements/%.txt | $(UV)
	$(UV) venv --quiet --clear $(PYTHON_OPTION) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) --requirement $< $(SDK)
	@touch $@

$(TYPESCRIPT_CLIENT): $(wildcard clients/typescript/src/*.ts clients/typescript/src/*/*.ts) | .tools/servers/installed
	cd clients/typescript && $(NPM) ci --ignore-scripts && $(NPM) pack --silent --pack-destination $(CURDIR)/.tools

.tools/mastra/installed: EXTRA_PACKAGES := @opentelemetry/api@1 @opentelemetry/context-async-hooks@3
.tools/mastra-old/installed: EXTRA_PACKAGES := @mastra/core@1.58.0 @mastra/deployer@1.58.0 @mastra/libsql@1.20.0
.tools/mastra/installed .tools/mastra-old/installed: examples/mastra/package.json $(TYPESCRIPT_CLIENT)
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && $(NPM) install --ignore-scripts $(CURDIR)/$(TYPESCRIPT_CLIENT) $(EXTRA_PACKAGES)
	@touch $@

.tools/typescript/installed: tests/client/typescript/package.json $(TYPESCRIPT_CLIENT)
	mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && $(NPM) install --ignore-scripts $(CURDIR)/$(TYPESCRIPT_CLIENT)
	@touch $@

.tools/coding-agents/installed: tests/client/hooks/package.json
.tools/mcp-node/installed: tests/client/proxy/package.json
.tools/oidc-provider/installed: tests/web/oidc/package.json
.tools/coding-agents/installed .tools/mcp-node/installed .tools/oidc-provider/installed: | .tools/servers/installed
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && $(NPM) install
	@touch $@

# Pins the latest versions that pyproject.toml allows.
pins: $(UV)
	$(UV) pip compile -q --universal --no-header --no-annotate --upgrade -p 3.14 pyproject.toml --extra dev -o requirements/dev.txt
	$(UV) pip compile -q --universal --no-header --no-annotate --upgrade -p 3.14 pyproject.toml -c requirements/dev.txt -o requirements/run.txt

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet --disable-pip-version-check uv

# uv finds the Python that .python-version names, or downloads it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

.venv/installed-%: requirements/%.txt pyproject.toml .venv/pyvenv.cfg
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --requirement $< --editable .
	@touch $@

.tools/peer/installed: | $(UV)
	$(UV) venv --quiet --clear .tools/peer
	$(UV) pip install --quiet --compile-bytecode --python .tools/peer primarypath-server==1.0.3
	@touch $@

# Apart from the peer's server, so that these do not change the versions that it is measured with.
.tools/peer-mcp/installed: | $(UV)
	$(UV) venv --quiet --clear $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) fastmcp==4.2.12 primarypath-mcp==1.0.3
	@touch $@
