# Plans both environments, deploys staging, and deploys production once staging is sound and someone approves.
# Give the GitHub environment "production" required reviewers, and each environment its own NOMAD_TOKEN.
# Limit both environments to the branch main, or a pull request could name one and get its token.
# In the repository, set the variables NOMAD_ADDR_STAGING and NOMAD_ADDR_PRODUCTION, and for plans that ask
# the cluster, the secrets NOMAD_PLAN_TOKEN_STAGING and NOMAD_PLAN_TOKEN_PRODUCTION.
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
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        env: [staging, production]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          env: ${{ matrix.env }}
        env:
          NOMAD_ADDR: ${{ vars[format('NOMAD_ADDR_{0}', matrix.env)] }}
          NOMAD_TOKEN: ${{ secrets[format('NOMAD_PLAN_TOKEN_{0}', matrix.env)] }}

  staging:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: staging
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          env: staging
          # A job that failed on an earlier merge, or is paused or rolled back, keeps production waiting.
          strict: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_STAGING }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
      # So does one that has since become unhealthy, or has been edited in the cluster.
      - uses: OWNER/nomad-ci@REF
        with:
          command: status
          env: staging
          strict: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_STAGING }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}

  production:
    needs: staging
    runs-on: ubuntu-latest
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          # No `from`: that would take staging's image tags along, approved or not. deploy-tag.yml promotes those.
          env: production
          require-reviewed-plan: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_PRODUCTION }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
