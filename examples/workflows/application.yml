# In an application's own repository: builds an image, and asks the repository that holds the jobs to deploy its tag.
# That one needs deploy-tag.yml. See docs/guides/image-tag.md for the variables and secrets.
name: Release

on:
  push:
    branches: [main]

permissions:
  contents: read

# One at a time, so that a slow build cannot send its tag after a newer one.
concurrency: release

jobs:
  release:
    runs-on: ubuntu-latest
    # JOBS_REPOSITORY_TOKEN can start a deploy. Keep it in this environment, and limit that to main.
    # It needs no reviewers: the approval for production comes later, in the other repository.
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build and push the image
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker build --tag "$IMAGE:$GITHUB_SHA" .
          docker push "$IMAGE:$GITHUB_SHA"
      - name: Ask for the deploy
        env:
          GH_TOKEN: ${{ secrets.JOBS_REPOSITORY_TOKEN }}
          JOBS_REPOSITORY: ${{ vars.JOBS_REPOSITORY }}
        run: gh workflow run deploy-tag.yml --repo "$JOBS_REPOSITORY" --ref main -f job=web -f tag="$GITHUB_SHA"
