"""`transform_file`: rewrite a file, or a folder of files, one for one."""
