"""From a data folder to audited, split examples."""
