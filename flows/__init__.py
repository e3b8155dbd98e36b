"""The Prefect layer: flows, the task that runs a stage, artifacts and deployments.

It is installed as `nos_dask.flows`.
"""

import os
import warnings

# Prefect's client reports home from the moment it is imported, unless this is set.
os.environ.setdefault("DO_NOT_TRACK", "1")
# The flows keep nothing there.
warnings.filterwarnings("ignore", "Failed to create the Prefect home directory")
