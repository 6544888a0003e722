- id: nomad-ci-lock
  name: nomad-ci lock
  description: Keeps nomad-ci.lock in step with the jobspecs and every file that they read.
  entry: nomad-ci lock --hook
  language: python
  # Any file can be one that a job reads, and a commit that only deletes passes no file names.
  always_run: true
  pass_filenames: false
  verbose: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0

- id: nomad-ci-validate
  name: nomad-ci validate
  description: Validates the jobs that the staged files belong to. Needs the nomad binary.
  entry: nomad-ci validate --
  language: python
  require_serial: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0

- id: nomad-ci-fmt
  name: nomad-ci fmt
  description: Formats the staged jobspecs, and no other HCL. Needs the nomad binary.
  entry: nomad-ci fmt --
  language: python
  require_serial: true
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0
