# Builds an image and deploys its tag. The job "web" declares `variable "image_tag"`.
# Set the variables REGISTRY, REGISTRY_USER and IMAGE (which starts with the registry), and the secret REGISTRY_PASSWORD.
# On a push, the tag goes out together with the commit's changes to the jobs.
# The tag holds until a later run replaces it, so other workflows need not know it.
name: Build and deploy

on:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

jobs:
  build:
    runs-on: ubuntu-latest
    outputs:
      tag: ${{ steps.image.outputs.tag }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Log in to the registry
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
      - id: image
        env:
          IMAGE: ${{ vars.IMAGE }}
        run: |
          docker build --tag "$IMAGE:$GITHUB_SHA" .
          docker push "$IMAGE:$GITHUB_SHA"
          echo "tag=$GITHUB_SHA" >>"$GITHUB_OUTPUT"

  deploy:
    needs: build
    runs-on: ubuntu-latest
    environment: production # which holds NOMAD_TOKEN
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: OWNER/nomad-ci@REF
        with:
          vars: |
            web:image_tag=${{ needs.build.outputs.tag }}
        env:
          NOMAD_ADDR: ${{ vars.NOMAD_ADDR }}
          NOMAD_TOKEN: ${{ secrets.NOMAD_TOKEN }}
