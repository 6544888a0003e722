# deploy-tag.yml for separate clusters: production goes by a file that staging's job writes. Save it under that name.
# Set the variables NOMAD_ADDR_STAGING and NOMAD_ADDR_PRODUCTION. See docs/guides/image-tag.md.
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
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_STAGING }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat the job's NOMAD_VAR_* secrets here.
      - id: status
        uses: OWNER/nomad-ci@REF
        with:
          command: status
          env: staging
          jobs: ${{ inputs.job }}
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_STAGING }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
      - name: Give the status a name that production knows
        env:
          REPORT: ${{ steps.status.outputs.report }}
        run: cp "$REPORT" "$RUNNER_TEMP/staging.json"
      - uses: actions/upload-artifact@v7
        with:
          name: staging
          path: ${{ runner.temp }}/staging.json
          overwrite: true # on a re-run
          # The file grows stale while the approval waits. After a day production fails, until all jobs are re-run.
          retention-days: 1

  production:
    needs: staging
    runs-on: ubuntu-latest
    environment: production
    # The file knows of no later tag, so tags take turns, or a late approval would put an old one back.
    concurrency: tag-production-${{ inputs.job }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: main
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: staging
          path: ${{ runner.temp }}
      - uses: OWNER/nomad-ci@REF
        with:
          command: deploy
          env: production
          jobs: ${{ inputs.job }}
          # The tag that was approved. The job is held unless the file shows it healthy in staging.
          vars: image_tag=${{ inputs.tag }}
          from: ${{ runner.temp }}/staging.json
          strict: true
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR_PRODUCTION }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
          # Repeat the job's NOMAD_VAR_* secrets here.
