"""A throwaway HTCondor pool of real daemons, for the tests, the demo and the benchmarks."""
