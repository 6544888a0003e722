# In the repository that holds the jobs: takes a tag to staging and, once it is healthy and approved, to production.
# This is for one cluster. Only the job's `variable "image_tag"` changes. See docs/guides/image-tag.md.
# Give each GitHub environment its own NOMAD_TOKEN, limit both to main, and give "production" required reviewers.
name: Deploy a tag
run-name: Deploy ${{ inputs.job }} at ${{ inputs.tag }}

on:
  workflow_dispatch:
    inputs:
      job:
        description: The job's ID. For several that take the same tag, put commas between them.
        type: string
        required: true
      tag:
        description: The image's tag
        type: string
        required: true

permissions:
  contents: read
  pull-requests: write # to update the comment on the merged pull request

jobs:
  staging:
    runs-on: ubuntu-latest
    environment: staging
    # A job's tags take turns, and of those that wait only the latest is deployed.
    concurrency: tag-staging-${{ inputs.job }}
    steps:
      - name: Check the inputs, which come from another repository
        env:
          JOB: ${{ inputs.job }}
          TAG: ${{ inputs.tag }}
        run: |
          if ! [[ "$JOB" =~ ^[A-Za-z0-9_.-]+(,[A-Za-z0-9_.-]+)*$ && "$TAG" =~ ^[A-Za-z0-9_.-]+$ ]]; then
            echo "::error::A job's ID and the tag may hold only letters, digits, dots, dashes and underscores."
            exit 1
          fi
      - uses: actions/checkout@v7
        with:
          ref: main # its tip, which may have moved while this run waited
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          command: deploy
          env: staging
          jobs: ${{ inputs.job }}
          vars: image_tag=${{ inputs.tag }}
          strict: true # a job that is held fails the run, instead of only warning
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat the job's NOMAD_VAR_* secrets here.

  production:
    needs: staging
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
          env: production
          jobs: ${{ inputs.job }}
          # The tag that was approved. If staging has since moved on or become unhealthy, the job is held.
          vars: image_tag=${{ inputs.tag }}
          from: staging
          strict: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat the job's NOMAD_VAR_* secrets here.
