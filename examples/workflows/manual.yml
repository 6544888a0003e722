# By hand, for one environment: look at the history, go back, pause, promote, or deploy.
# List your own environments under `options`. If nomad-ci.toml declares none, the only one is `default`.
# Give each GitHub environment its own NOMAD_ADDR and NOMAD_TOKEN, and limit it to the branch main.
name: Nomad by hand

on:
  workflow_dispatch:
    inputs:
      env:
        description: Environment
        type: choice
        options: [staging, production]
      command:
        description: What to do. A deploy from here also releases changes that were held as not reviewed.
        type: choice
        options: [history, rollback, reject, pause, resume, promote, deploy]
      jobs:
        description: Job IDs. Without any, pause and resume apply to the whole environment.
        type: string
      to:
        description: For rollback, a commit from the history. Leave it empty for the last healthy one.
        type: string
      reason:
        description: For pause, rollback and reject, why
        type: string
      except:
        description: For a pause of the environment, the jobs to let through
        type: string
      from:
        description: For deploy, another environment on this cluster. Only what is healthy there goes, with its tags.
        type: string
      force:
        description: For deploy, restart or rerun the jobs even if they have not changed
        type: boolean

permissions:
  contents: read
  pull-requests: write # to update the comment on the merged pull request

jobs:
  nomad:
    runs-on: ubuntu-latest
    environment: ${{ inputs.env == 'default' && 'production' || inputs.env }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          command: ${{ inputs.command }}
          env: ${{ inputs.env }}
          jobs: ${{ inputs.jobs }}
          to: ${{ inputs.to }}
          reason: ${{ inputs.reason }}
          except: ${{ inputs.except }}
          from: ${{ inputs.from }}
          force: ${{ inputs.force }}
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat each NOMAD_VAR_* of your main workflow here.
