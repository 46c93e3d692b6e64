PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs site bench java .env

demo: java .venv/airflow.installed
	$(BIN)/nightfuse demo

# `make test MODELS=yes` also installs PyTorch, and runs the tests that download small real models.
# `make test SLOW=yes` adds those that start clusters, emulators, and further Sparks and Airflows.
test: java .venv/dev.installed $(if $(MODELS),.venv/models.installed) $(if $(SLOW),.venv/slow.installed)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(SLOW),,-m "not slow")

# The same tests, with the oldest versions that pyproject.toml allows. Some of those need exactly Python 3.11.
test-oldest: java .venv-oldest/installed
	.venv-oldest/bin/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# `make docs` regenerates the reference pages and builds the site. `make site` builds it from the pages as they are.
docs: .venv/docs.installed
	$(BIN)/python -m docs.generator
	$(MAKE) site

site: .venv/docs.installed
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/site
	@echo "Open build/site/index.html in a browser."

bench: java .venv/dev.installed
	$(BIN)/nightfuse warm
	$(BIN)/python -m compileall -q jobs plugins  # as pip has done for the peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "nightfuse needs Python 3.11 or later. Name one: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing nightfuse[$*] into .venv, which takes a few minutes the first time."
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@

.venv-oldest/installed: pyproject.toml constraints-oldest.txt
	python3.11 -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --disable-pip-version-check --constraint constraints-oldest.txt --editable '.[dev]'
	@touch $@

# Fresh secrets for docker-compose.yaml. Those that are there stay.
.env:
	@umask 077; touch $@; grep -q ^AIRFLOW_UID= $@ || echo "AIRFLOW_UID=$$(id -u)" >> $@; \
	for name in POSTGRES_PASSWORD ADMIN_PASSWORD JWT_SECRET API_SECRET_KEY FERNET_KEY SERVE_TOKEN; do \
		grep -q ^$$name= $@ || echo "$$name=$$(head -c 32 /dev/urandom | base64 | tr '+/' '-_')" >> $@; done
	@echo "Wrote $@. Airflow's login is admin, with its ADMIN_PASSWORD."

java:
	@works() { "$$1" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])'; }; \
	fetch() { conda=$$(command -v micromamba || command -v mamba || command -v conda) && echo "Fetching Java into .java" && \
		"$$conda" create --yes --quiet --prefix "$$PWD/.java" --override-channels --channel conda-forge 'openjdk>=17,<22'; }; \
	works .java/lib/jvm/bin/java || works "$${JAVA_HOME:+$$JAVA_HOME/bin/}java" || fetch || { \
		echo "Spark needs Java 17 or later. Install it with:"; \
		if [ "$$(uname)" = Darwin ]; then echo "  brew install --cask temurin@17"; \
		elif command -v dnf >/dev/null; then echo "  sudo dnf install java-21-openjdk-headless"; \
		else echo "  sudo apt-get install default-jre-headless"; fi; \
		exit 1; }
