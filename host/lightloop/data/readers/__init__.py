"""One reader for each format of users' files. `lightloop.data.sets` chooses among them."""
