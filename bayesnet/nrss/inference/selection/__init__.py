"""Forward selection of loci and of their effect terms."""
