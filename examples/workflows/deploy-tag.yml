# In the repository that holds the jobs: deploys one job with a new image tag, when application.yml or a person asks.
# The job declares `variable "image_tag"`. The tag holds until a later run replaces it.
name: Deploy a tag
run-name: Deploy ${{ inputs.job }} at ${{ inputs.tag }}

on:
  workflow_dispatch:
    inputs:
      job:
        description: The job's ID
        type: string
        required: true
      tag:
        description: The image's tag
        type: string
        required: true

permissions:
  contents: read
  pull-requests: write # to update the comment on the merged pull request

# A job's tags take turns, and of those that wait only the latest is deployed.
concurrency: deploy-tag-${{ inputs.job }}

jobs:
  deploy:
    runs-on: ubuntu-latest
    environment: production # which holds NOMAD_TOKEN
    steps:
      - name: Check the inputs, which come from another repository
        env:
          JOB: ${{ inputs.job }}
          TAG: ${{ inputs.tag }}
        run: |
          if ! [[ "$JOB" =~ ^[A-Za-z0-9_.-]+$ && "$TAG" =~ ^[A-Za-z0-9_.-]+$ ]]; then
            echo "::error::The job and the tag may hold only letters, digits, dots, dashes and underscores."
            exit 1
          fi
      - uses: actions/checkout@v7
        with:
          # The tip of main, which may have moved while this run waited. nomad-ci refuses to deploy an older commit.
          ref: main
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          command: deploy
          jobs: ${{ inputs.job }}
          vars: ${{ inputs.job }}:image_tag=${{ inputs.tag }}
          # A job that is paused then fails the run, instead of only warning.
          strict: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat each NOMAD_VAR_* of your main workflow here.
