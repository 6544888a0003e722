# Deploys what a workflow has merged with GITHUB_TOKEN, since GitHub starts no `push` run for such a merge.
# See docs/guides/bots.md. A run that finds nothing new changes nothing.
name: Nomad after bots

on:
  workflow_dispatch:
  schedule:
    - cron: "23 * * * *"

permissions:
  contents: read
  pull-requests: write

jobs:
  deploy:
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          ref: main
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          command: deploy
          # Repeat each input of your main workflow's deploy here, such as require-reviewed-plan.
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat each NOMAD_VAR_* of your main workflow here.
