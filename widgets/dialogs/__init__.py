"""These dialogs ask a question before a job, or say why a job could not be done."""
