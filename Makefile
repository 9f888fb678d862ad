# make book [JUDGE="SPEC ..."] [REPLIES=SOURCE] [LIMIT=N] [OUT=DIR] [ARGS="other flags"]
PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

SETTINGS := JUDGE REPLIES LIMIT OUT ARGS EXTRAS PYTHON
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
ifneq ($(filter-out $(SETTINGS),$(GIVEN)),)
$(error Unknown setting $(filter-out $(SETTINGS),$(GIVEN)). Known: $(SETTINGS))
endif
# Only the command line sets these: OUT or LIMIT in the environment is there for something else.
given = $(if $(filter $(1),$(GIVEN)),$(2))

.PHONY: book check test lint lab install
.DEFAULT_GOAL := book

# Values reach the shell through the environment, so that it never reads them as code.
book: .venv/installed
	@$(call given,JUDGE,set -f; $(BIN)/python scripts/install_extras.py "$(call given,REPLIES,$$REPLIES)" $$JUDGE)
	@set -f; $(BIN)/judgeflip book $(call given,JUDGE,--judge $$JUDGE) $(call given,REPLIES,--replies "$$REPLIES") \
		$(call given,LIMIT,--limit "$$LIMIT") $(call given,OUT,--out "$$OUT") $(call given,ARGS,$$ARGS)

test: .venv/installed
	$(BIN)/python -m pytest

# The tests that start no kernel, browser, model or server.
check: lint
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
		tests/stats tests/runs tests/sources tests/test_wrappers.py tests/judges/test_answers.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/installed
	$(PIP) --editable '.[lab]'
	$(BIN)/judgeflip lab

install: $(BIN)/python
	$(PIP) --editable '.[$(EXTRAS)]'
	@touch .venv/installed

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(PIP) --editable '.[test]'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
