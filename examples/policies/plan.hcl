# For pull requests. Repeat the block for each namespace that holds jobs or the ledger.
# Before Nomad 1.11.2 there is no plan-job, and a token that can plan can deploy. Give pull requests none.
namespace "default" {
  capabilities = ["plan-job", "read-job"]

  variables {
    path "nomad-ci/*" {
      capabilities = ["read"]
    }
  }
}
