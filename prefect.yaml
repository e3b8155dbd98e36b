# Deployments for a work pool. Its workers need nos_dask installed; see docs/operations.md.
name: nos-dask
build: null
push: null
# Relative paths, data_catalog.yaml and runs/ resolve in the folder where `prefect deploy` was run.
# Without this step they would resolve in a temporary folder, which is deleted after each run.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

definitions:
  pool: &pool
    name: nos-dask

deployments:
  - name: default
    entrypoint: nos_dask.flows.definitions.analysis
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.compare
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.select
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.fit_plan
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.extend_plan
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.study
    work_pool: *pool
  - name: default
    entrypoint: nos_dask.flows.definitions.convert
    work_pool: *pool

  # Re-runs a catalog entry each Monday, once switched on. Unchanged data are served from the cache.
  - name: demo-weekly
    entrypoint: nos_dask.flows.definitions.analysis
    work_pool: *pool
    parameters:
      data: demo
    schedules:
      - cron: "0 6 * * 1"
        timezone: UTC
        active: false
