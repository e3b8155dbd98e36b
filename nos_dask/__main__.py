from nos_dask.cli import main

main()
