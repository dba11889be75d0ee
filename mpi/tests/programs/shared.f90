! A shared window on two ranks. Where Farside sees two nodes, it is the host's.
program shared
  implicit none
  include 'mpif.h'
  integer, parameter :: A = MPI_ADDRESS_KIND
  integer, volatile :: got
  integer :: rank, win, error
  integer(A) :: base, value
  logical :: found

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Win_allocate_shared(32_A, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, error)
  call MPI_Win_get_attr(win, MPI_WIN_SIZE, value, found, error)
  if (.not. found .or. value /= 32) error stop 'size'
  call MPI_Win_fence(0, win, error)
  call MPI_Put(rank, 1, MPI_INTEGER, 1 - rank, 0_A, 1, MPI_INTEGER, win, error)
  call MPI_Win_fence(0, win, error)
  call MPI_Get(got, 1, MPI_INTEGER, rank, 0_A, 1, MPI_INTEGER, win, error)
  call MPI_Win_fence(0, win, error)
  if (got /= 1 - rank) error stop 'put and get'
  call MPI_Win_free(win, error)
  call MPI_Finalize(error)
  print '(a)', 'all right'
end program
