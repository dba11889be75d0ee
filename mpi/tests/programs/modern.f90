! The mpi_f08 module.
module host
  use mpi_f08
  implicit none
  integer, volatile :: handled_class = -1, handled_win = -1
contains
  subroutine check(right, what)
    logical, intent(in) :: right
    character(*), intent(in) :: what
    if (.not. right) error stop what
  end subroutine

  integer(MPI_ADDRESS_KIND) function attribute(win, key)
    type(MPI_Win), intent(in) :: win
    integer, intent(in) :: key
    logical :: found
    call MPI_Win_get_attr(win, key, attribute, found)
    call check(found, 'an attribute is missing')
  end function

  subroutine record_error(win, code)
    type(MPI_Win) :: win
    integer :: code, class
    call MPI_Error_class(code, class)
    handled_class = class
    handled_win = win%MPI_VAL
  end subroutine
end module

program modern
  use, intrinsic :: iso_c_binding
  use host
  implicit none
  integer, parameter :: A = MPI_ADDRESS_KIND
  double precision, pointer, volatile :: memory(:)
  double precision, volatile :: mine(2), got(2), old
  integer :: rank, ranks, left, right, provided, error
  type(c_ptr) :: base
  type(MPI_Win) :: win
  type(MPI_Errhandler) :: handler
  type(MPI_Request) :: requests(2)

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  mine = [rank + 1, 10]
  call MPI_Win_allocate(32_A, 8, MPI_INFO_NULL, MPI_COMM_WORLD, base, win)
  call c_f_pointer(base, memory, [4])
  memory = 0

  call check(attribute(win, MPI_WIN_BASE) == transfer(base, 0_A), 'base')
  call check(attribute(win, MPI_WIN_SIZE) == 32, 'size')
  call check(attribute(win, MPI_WIN_DISP_UNIT) == 8, 'unit')
  call check(attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_ALLOCATE, 'flavour')
  call check(attribute(win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED, 'model')

  call MPI_Win_fence(0, win)
  call MPI_Put(mine, 2, MPI_DOUBLE_PRECISION, right, 0_A, 2, MPI_DOUBLE_PRECISION, win)
  call MPI_Win_fence(0, win)
  call MPI_Accumulate(mine, 2, MPI_DOUBLE_PRECISION, right, 1_A, 2, MPI_DOUBLE_PRECISION, &
                      MPI_SUM, win)
  call MPI_Win_fence(MPI_MODE_NOSUCCEED, win)
  call check(all(memory == [left + 1, left + 11, 10, 0]), 'put and accumulate')
  call MPI_Barrier(MPI_COMM_WORLD)

  call MPI_Win_lock(MPI_LOCK_SHARED, right, 0, win)
  call MPI_Rget(got, 2, MPI_DOUBLE_PRECISION, right, 0_A, 2, MPI_DOUBLE_PRECISION, win, requests(1))
  call MPI_Ibarrier(MPI_COMM_WORLD, requests(2))
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  call check(all(got == [rank + 1, rank + 11]), 'get')
  call check(requests(1) == MPI_REQUEST_NULL, 'request')
  call MPI_Fetch_and_op(mine, old, MPI_DOUBLE_PRECISION, right, 2_A, MPI_SUM, win)
  call MPI_Win_flush(right, win)
  call check(old == 10, 'fetch')

  call MPI_Win_create_errhandler(record_error, handler)
  call MPI_Win_set_errhandler(win, handler)
  call MPI_Put(mine, 2, MPI_DOUBLE_PRECISION, ranks, 0_A, 2, MPI_DOUBLE_PRECISION, win, error)
  call check(handled_class == MPI_ERR_RANK .and. handled_win == win%MPI_VAL, 'handler')
  call MPI_Errhandler_free(handler)
  call MPI_Win_unlock(right, win)

  call MPI_Win_free(win)
  call check(win == MPI_WIN_NULL, 'free')
  call MPI_Finalize()
  if (rank == 0) print '(a)', 'all right'
end program
