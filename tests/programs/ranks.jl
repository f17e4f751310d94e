# julia ranks.jl LIBRARY [RANK...]: calls MPICH as MPI.jl does, by ccall. The ranks that are named throw an exception.
const libmpi = ARGS[1]
const WORLD = Cint(0x44000000)
# As MPI.jl does. Julia stops its threads for a collection with SIGSEGV, which UCX would take for a crash.
ENV["UCX_ERROR_SIGNALS"] = "SIGILL,SIGBUS,SIGFPE"

function load_mesh(rank::Integer)::Nothing
    string(rank) in ARGS[2:end] && error("the mesh has no cells")
    return nothing
end

rank, ranks = Ref{Cint}(), Ref{Cint}()
ccall((:MPI_Init, libmpi), Cint, (Ptr{Cvoid}, Ptr{Cvoid}), C_NULL, C_NULL)
ccall((:MPI_Comm_rank, libmpi), Cint, (Cint, Ref{Cint}), WORLD, rank)
ccall((:MPI_Comm_size, libmpi), Cint, (Cint, Ref{Cint}), WORLD, ranks)
print("rank $(rank[]) of $(ranks[])\n") # In one write, or the ranks' lines get mixed.
sleep(1)
ccall((:MPI_Barrier, libmpi), Cint, (Cint,), WORLD)
load_mesh(rank[])
ccall((:MPI_Barrier, libmpi), Cint, (Cint,), WORLD)
ccall((:MPI_Finalize, libmpi), Cint, ())
