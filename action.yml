name: nomad-ci
description: Plans Nomad jobs on pull requests, and deploys only the changed ones on merge.
branding:
  icon: upload-cloud
  color: green

inputs:
  command:
    description: "plan, deploy, status, promote, history, rollback, reject, pause, resume, diff or validate. Default: by event."
  env:
    description: The environment in nomad-ci.toml. Needed to deploy when there are several.
  jobs:
    description: Only these jobs, by ID or jobspec path, one to a line or separated by spaces or commas.
  vars:
    description: Public run-time variables, one [JOB:]NAME=VALUE to a line.
  drop-vars:
    description: Earlier run-time variables to forget, one [JOB:]NAME to a line.
  force:
    description: Run, start or restart the named jobs, even if nothing changed.
    default: "false"
  retry:
    description: Try failed jobs again. A re-run of the workflow always does.
    default: "false"
  repair:
    description: Also restore missing, stopped and drifted jobs.
    default: "false"
  max-parallel:
    description: How many jobs deploy at a time.
    default: "10"
  fail-fast:
    description: Start nothing more after a failure.
    default: "false"
  adopt:
    description: Take over jobs that another project or environment owns.
    default: "false"
  allow-removals:
    description: Carry out stops that are held as suspicious.
    default: "false"
  allow-rollback:
    description: Deploy a commit older than the last one deployed.
    default: "false"
  strict:
    description: Fail unless every job is deployed as this commit has it; for status, also healthy and without drift.
    default: "false"
  out:
    description: For plan, a file to save the plan in.
  plan:
    description: For deploy, a saved plan. Each job that differs from it is held.
  require-reviewed-plan:
    description: Hold each job that differs from the plans on the pull requests being deployed.
    default: "false"
  to:
    description: "For rollback, the commit to go back to. Default: the last healthy one."
  reason:
    description: For pause, why.
  require-fresh-lock:
    description: Fail a pull request that leaves the lock stale.
    default: "false"
  auth-method:
    description: A JWT auth method in Nomad to log in to with GitHub's OIDC token, in place of NOMAD_TOKEN.
  auth-audience:
    description: The audience of that token.
    default: nomad-ci
  nomad-version:
    description: The Nomad to install if there is none on PATH. Use your cluster's version.
    default: 1.11.3
  github-token:
    description: For the comment, and for fetching commits that the checkout lacks.
    default: ${{ github.token }}
  working-directory:
    description: The folder that the repository is checked out in.
    default: .

outputs:
  changed:
    description: "true if any job changes (for status: has drifted), otherwise false."
    value: ${{ steps.run.outputs.changed }}
  jobs:
    description: The IDs of those jobs, as a JSON list.
    value: ${{ steps.run.outputs.jobs }}
  report:
    description: The path of the report, as JSON.
    value: ${{ steps.run.outputs.report }}

runs:
  using: composite
  steps:
    - id: found
      name: Look for Python and Nomad
      shell: bash
      run: |
        if python3 -I -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
          echo "python=$(command -v python3)" >>"$GITHUB_OUTPUT"
        fi
        echo "nomad=$(command -v nomad || true)" >>"$GITHUB_OUTPUT"

    - id: python
      if: steps.found.outputs.python == ''
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11 - 3.14"
        update-environment: false

    - if: steps.found.outputs.nomad == ''
      uses: hashicorp/setup-nomad@daef63d2965093b49089f7ad2ce4d97475817b3d
      with:
        version: ${{ inputs.nomad-version }}

    - id: install
      name: Install nomad-ci
      shell: bash
      env:
        FOUND_PYTHON: ${{ steps.found.outputs.python }}
        FETCHED_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # On a self-hosted runner, setup-python's builds cannot find their own library.
        if [ -n "$FETCHED_PYTHON" ]; then
          export LD_LIBRARY_PATH="${FETCHED_PYTHON%/*/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fi
        venv=$(mktemp -d "$RUNNER_TEMP/nomad-ci.XXXXXX")
        "${FOUND_PYTHON:-$FETCHED_PYTHON}" -I -m venv "$venv"
        "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-compile \
          --require-hashes --no-deps --only-binary :all: --requirement "$GITHUB_ACTION_PATH/requirements/action.txt"
        packages=$("$venv/bin/python" -I -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
        printf '%s\n' "$GITHUB_ACTION_PATH" >"$packages/nomad-ci.pth"
        printf '%s\n' "python=$venv/bin/python" "libraries=${LD_LIBRARY_PATH:-}" >>"$GITHUB_OUTPUT"

    - id: run
      name: Run nomad-ci
      shell: bash
      env:
        NOMAD_CI_PYTHON: ${{ steps.install.outputs.python }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.libraries }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_JOBS: ${{ inputs.jobs }}
        INPUT_VARS: ${{ inputs.vars }}
        INPUT_DROP_VARS: ${{ inputs.drop-vars }}
        INPUT_FORCE: ${{ inputs.force }}
        INPUT_RETRY: ${{ inputs.retry }}
        INPUT_REPAIR: ${{ inputs.repair }}
        INPUT_MAX_PARALLEL: ${{ inputs.max-parallel }}
        INPUT_FAIL_FAST: ${{ inputs.fail-fast }}
        INPUT_ADOPT: ${{ inputs.adopt }}
        INPUT_ALLOW_REMOVALS: ${{ inputs.allow-removals }}
        INPUT_ALLOW_ROLLBACK: ${{ inputs.allow-rollback }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_PLAN: ${{ inputs.plan }}
        INPUT_REQUIRE_REVIEWED_PLAN: ${{ inputs.require-reviewed-plan }}
        INPUT_TO: ${{ inputs.to }}
        INPUT_REASON: ${{ inputs.reason }}
        INPUT_REQUIRE_FRESH_LOCK: ${{ inputs.require-fresh-lock }}
        INPUT_AUTH_METHOD: ${{ inputs.auth-method }}
        INPUT_AUTH_AUDIENCE: ${{ inputs.auth-audience }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      # -I keeps the checkout's own Python files off the import path. exec lets a cancellation reach us.
      run: exec "$NOMAD_CI_PYTHON" -I -m nomad_ci action
