# Plans on pull requests and deploys on merge.
# Keep the secret NOMAD_TOKEN in the GitHub environment "production", and limit that to the branch that deploys.
# Any pull request can read the repository's own secrets.
name: Nomad

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  plan:
    if: github.event_name != 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          # Optional. If the cluster has ACLs and this is not set, the plan is made from the files alone.
          NOMAD_TOKEN: ${{ secrets.NOMAD_PLAN_TOKEN }}

  deploy:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
