"""What each rule of the workflow does, as functions from files to files."""
