"""Write Parquet and IPC files so that the columns which a job leaves alone read the same."""
