"""The DuckDB database. Runs import storage.records without DuckDB, so this file stays empty."""
