"""Only MLflow's loader, since every export's `MLmodel` file names `harness.using.pyfunc`."""
