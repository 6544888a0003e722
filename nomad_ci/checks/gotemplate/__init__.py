"""Go's text/template, as a Nomad client reads it. Nothing here knows about jobs."""
