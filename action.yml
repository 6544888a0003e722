name: nomad-ci
description: Plans Nomad jobs on pull requests, and deploys only the changed ones on merge.
branding:
  icon: upload-cloud
  color: green

inputs:
  command:
    description: "plan, deploy, status, promote, history, rollback, reject, pause, resume, diff, validate or lock. Default: by event."
  env:
    description: The environment in nomad-ci.toml. Needed to deploy when there are several.
  jobs:
    description: Only these jobs, by ID or jobspec path, one to a line or separated by spaces or commas.
  vars:
    description: Public run-time variables, one [JOB:]NAME=VALUE to a line.
  drop-vars:
    description: Earlier run-time variables to forget, one [JOB:]NAME to a line.
  vars-only:
    description: "Change only values, and keep each job at the commit that it serves. Default: true where `vars` is set, except on a push, a pull request or a merge queue."
  from:
    description: Deploy only what is healthy in this environment, or in this status file, and take its values along.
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
    description: Carry out stops that are held as suspicious, or that free a static port.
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
    description: For pause, rollback and reject, why.
  except:
    description: For a pause of the environment, the jobs to let through, named as in `jobs`.
  since:
    description: For history, a date, or a length of time such as 12h or 7d.
  require-fresh-lock:
    description: Fail a pull request that leaves the lock stale.
    default: "false"
  auth-method:
    description: A JWT auth method in Nomad to log in to with GitHub's OIDC token, in place of NOMAD_TOKEN.
  auth-audience:
    description: The audience of that token.
    default: nomad-ci
  nomad-version:
    description: The Nomad to install if there is none on PATH. Use your cluster's version. A range or `latest` works too.
    default: 1.11.3
  nomad-sha256:
    description: The SHA-256 that Nomad's zip file must have, or one for each kind of runner. With it, a nomad on PATH is not used.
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
      name: Look for Python
      shell: bash
      run: |
        if [ "$RUNNER_OS" = Windows ]; then
          echo "::error title=nomad-ci::The Action does not run on Windows.%0AUse a Linux or macOS runner, such as ubuntu-latest."
          exit 2
        fi
        python3 -I - >>"$GITHUB_OUTPUT" 2>/dev/null <<'END' || true
        import sys
        from importlib.util import find_spec
        if sys.version_info >= (3, 11) and find_spec("venv") and (find_spec("pip") or find_spec("ensurepip")):
            print("python=" + sys.executable)
        END

    - id: python
      if: steps.found.outputs.python == ''
      uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11 - 3.14"
        update-environment: false

    - id: install
      name: Install nomad-ci and Nomad
      shell: bash
      env:
        FOUND_PYTHON: ${{ steps.found.outputs.python }}
        FETCHED_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_NOMAD_VERSION: ${{ inputs.nomad-version }}
        INPUT_NOMAD_SHA256: ${{ inputs.nomad-sha256 }}
      run: |
        # On a self-hosted runner, setup-python's builds cannot find their own library.
        if [ -n "$FETCHED_PYTHON" ]; then
          export LD_LIBRARY_PATH="${FETCHED_PYTHON%/*/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fi
        # -I keeps the checkout off the import path. No cd: pip's settings may name paths in the workspace.
        exec "${FOUND_PYTHON:-$FETCHED_PYTHON}" -I - <<'END'
        import os, sys
        sys.path.insert(0, os.environ["GITHUB_ACTION_PATH"])
        from nomad_ci.github.install.__main__ import main
        sys.exit(main())
        END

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
        INPUT_VARS_ONLY: ${{ inputs.vars-only }}
        INPUT_FROM: ${{ inputs.from }}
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
        INPUT_EXCEPT: ${{ inputs.except }}
        INPUT_SINCE: ${{ inputs.since }}
        INPUT_REQUIRE_FRESH_LOCK: ${{ inputs.require-fresh-lock }}
        INPUT_AUTH_METHOD: ${{ inputs.auth-method }}
        INPUT_AUTH_AUDIENCE: ${{ inputs.auth-audience }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      # -I keeps the checkout's own Python files off the import path. exec lets a cancellation reach us.
      run: exec "$NOMAD_CI_PYTHON" -I -m nomad_ci action
