"""The speed race: the same federated training in fedfraud, pfl and a textbook Flower app."""
