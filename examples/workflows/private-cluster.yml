# A cluster that only a runner inside your network can reach, with mutual TLS and no stored Nomad token.
# Pull requests stay off that runner, and get the offline plan.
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
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF

  deploy:
    if: github.event_name == 'push'
    runs-on: [self-hosted, linux]
    permissions:
      contents: read
      pull-requests: write
      id-token: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          auth-method: github
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TLS_SERVER_NAME: server.global.nomad
          NOMAD_CACERT: /etc/nomad.d/tls/nomad-agent-ca.pem
          NOMAD_CLIENT_CERT: /etc/nomad.d/tls/global-cli-nomad.pem
          NOMAD_CLIENT_KEY: /etc/nomad.d/tls/global-cli-nomad-key.pem
