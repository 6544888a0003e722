# For deploys. Repeat the block for each namespace that holds jobs or the ledger.
namespace "default" {
  capabilities = ["submit-job", "read-job", "read-logs"]

  variables {
    path "nomad-ci/*" {
      capabilities = ["read", "write", "destroy"]
    }
  }
}
