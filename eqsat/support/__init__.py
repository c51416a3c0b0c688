"""What every stage needs: errors, files, the disk cache and plug-in lookup."""
