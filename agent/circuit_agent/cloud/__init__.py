"""The agent's side of Firestore and Pub/Sub."""
