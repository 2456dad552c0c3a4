"""Delta, Iceberg and Lance tables, and one Parquet file, behind one small interface."""
