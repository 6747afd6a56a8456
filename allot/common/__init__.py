"""What every part of Allot needs: settings, errors, logs, retries and tasks."""
