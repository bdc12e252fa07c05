"""Legion's engine. Each package imports only from the layers below it (docs/architecture.md)."""
