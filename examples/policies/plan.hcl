# For pull requests. Repeat the block for each namespace that holds jobs or the ledger.
# Before Nomad 1.11.2 there is no plan-job; use submit-job, which also lets the token deploy.
namespace "default" {
  capabilities = ["plan-job", "read-job"]

  variables {
    path "nomad-ci/*" {
      capabilities = ["read"]
    }
  }
}
