"""The parts of the pytest plugin: options, collection, execution and the files of a run."""
