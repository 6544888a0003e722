# By hand: promote canaries, force jobs to restart or rerun, or go back to an earlier commit.
# A rollback lasts until the next merge. To make it last, revert in git.
name: Nomad by hand

on:
  workflow_dispatch:
    inputs:
      operation:
        description: What to do
        type: choice
        options: [promote, force, rollback]
      jobs:
        description: Job IDs (needed for promote and force)
        type: string
      commit:
        description: The full commit ID to go back to (for rollback)
        type: string

permissions:
  contents: read

jobs:
  nomad:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ inputs.operation == 'rollback' && inputs.commit || github.sha }}
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          command: ${{ inputs.operation == 'promote' && 'promote' || 'deploy' }}
          jobs: ${{ inputs.jobs }}
          force: ${{ inputs.operation == 'force' }}
          allow-rollback: ${{ inputs.operation == 'rollback' }}
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
