"""What every service needs: processes, logs, metrics, state folders, credentials, HTTP and gRPC set-up."""
