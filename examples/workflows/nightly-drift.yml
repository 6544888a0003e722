# Fails when a job was edited, stopped or removed in the cluster.
# If that has ACLs, it needs a planning token: see docs/security.md.
name: Nomad drift

on:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  drift:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_PLAN_TOKEN }}
