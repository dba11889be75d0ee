"""mpi4py, which loads the host late and privately, and asks for every thread's support."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
assert MPI.Query_thread() == MPI.THREAD_MULTIPLE

window = MPI.Win.Allocate(32, 4, comm=world)
memory = memoryview(window.tomemory()).cast("B").cast("i")
memory[:] = array("i", [0] * 8)
assert window.attrs[1:] == (32, 4)
assert (window.flavor, window.model) == (MPI.WIN_FLAVOR_ALLOCATE, MPI.WIN_UNIFIED)
assert window.group.size == world.size

deleted = []
key = MPI.Win.Create_keyval(delete_fn=lambda _window, _key, value: deleted.append(value))
window.Set_attr(key, "kept")
assert window.Get_attr(key) == "kept"

mine = array("i", [world.rank + 1, 10])
gapped = MPI.INT.Create_vector(2, 1, 3).Commit()
window.Fence()
window.Put(mine, right, (1, 1, gapped))
window.Fence()
window.Accumulate(mine, right, 4)
window.Fence(MPI.MODE_NOSUCCEED)
assert memory.tolist() == [0, left + 1, 0, 0, left + 11, 10, 0, 0]

got = array("i", [0, 0])
window.Lock_all()
MPI.Request.Waitall([window.Rget(got, right, (1, 1, gapped)), world.Ibarrier()])
assert got.tolist() == [world.rank + 1, world.rank + 11]
try:
    window.Put(mine, right, 7)
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_RMA_RANGE
else:
    raise AssertionError("a put past the end succeeded")
window.Unlock_all()

gapped.Free()
window.Free()
assert deleted == ["kept"]
if world.rank == 0:
    print("all right")
