"""`duto demo`. A built wheel carries the example pipeline in this folder."""
