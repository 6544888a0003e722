server:
  port: 8080
  workers: 4
log:
  level: info
