! The bindings with integer handles: mpif.h, or the mpi module if USE_MODULE is defined.
module host
#ifdef USE_MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer, volatile :: handled_class = -1, handled_win = -1
  integer(MPI_ADDRESS_KIND), volatile :: deleted = 0
contains
  subroutine check(right, what)
    logical, intent(in) :: right
    character(*), intent(in) :: what
    if (.not. right) error stop what
  end subroutine

  integer(MPI_ADDRESS_KIND) function attribute(win, key)
    integer, intent(in) :: win, key
    logical :: found
    integer :: error
    call MPI_Win_get_attr(win, key, attribute, found, error)
    call check(found, 'an attribute is missing')
  end function

  subroutine record_error(win, code)
    integer :: win, code, class, error
    call MPI_Error_class(code, class, error)
    handled_class = class
    handled_win = win
  end subroutine

  subroutine record_deletion(win, key, value, state, error)
    integer :: win, key, error
    integer(MPI_ADDRESS_KIND) :: value, state
    deleted = value + state
    error = MPI_SUCCESS
  end subroutine
end module

program classic
  use host
  implicit none
  integer, parameter :: A = MPI_ADDRESS_KIND
  ! Without interfaces, every call of a routine must pass buffers of one type and shape.
  integer, volatile :: memory(8) = 0, mine(2), got(2), old(2)
  integer :: rank, ranks, left, right, win, gapped, handler, key, requests(2), length, error
  integer(A) :: address
  character(MPI_MAX_OBJECT_NAME) :: name

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  left = modulo(rank - 1, ranks)
  right = modulo(rank + 1, ranks)
  mine = [rank + 1, 10]
  call MPI_Win_create(memory, 32_A, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)

  ! Fortran gets the values themselves, where C gets pointers to them.
  call MPI_Get_address(memory, address, error)
  call check(attribute(win, MPI_WIN_BASE) == address, 'base')
  call check(attribute(win, MPI_WIN_SIZE) == 32, 'size')
  call check(attribute(win, MPI_WIN_DISP_UNIT) == 4, 'unit')
  call check(attribute(win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_CREATE, 'flavour')
  call check(attribute(win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED, 'model')
  call MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, record_deletion, key, 100_A, error)
  call MPI_Win_set_attr(win, key, 42_A, error)
  call check(attribute(win, key) == 42, 'own attribute')
  call MPI_Win_set_name(win, 'halo', error)
  call MPI_Win_get_name(win, name, length, error)
  call check(name == 'halo' .and. length == 4, 'name')

  call MPI_Type_vector(2, 1, 3, MPI_INTEGER, gapped, error)
  call MPI_Type_commit(gapped, error)
  call MPI_Win_fence(0, win, error)
  call MPI_Put(mine, 2, MPI_INTEGER, right, 1_A, 1, gapped, win, error)
  call MPI_Win_fence(0, win, error)
  call MPI_Accumulate(mine, 2, MPI_INTEGER, right, 4_A, 2, MPI_INTEGER, MPI_SUM, win, error)
  call MPI_Win_fence(MPI_MODE_NOSUCCEED, win, error)
  call check(all(memory == [0, left + 1, 0, 0, left + 11, 10, 0, 0]), 'put and accumulate')
  call MPI_Barrier(MPI_COMM_WORLD, error)

  call MPI_Win_lock_all(0, win, error)
  call MPI_Rget(got, 2, MPI_INTEGER, right, 1_A, 1, gapped, win, requests(1), error)
  call MPI_Ibarrier(MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call check(all(got == [rank + 1, rank + 11]), 'get')
  call check(all(requests == MPI_REQUEST_NULL), 'requests')
  call MPI_Fetch_and_op(mine, old, MPI_INTEGER, right, 5_A, MPI_SUM, win, error)
  call MPI_Win_flush(right, win, error)
  call check(old(1) == 10, 'fetch')

  call MPI_Win_create_errhandler(record_error, handler, error)
  call MPI_Win_set_errhandler(win, handler, error)
  call MPI_Put(mine, 2, MPI_INTEGER, ranks, 0_A, 2, MPI_INTEGER, win, error)
  call check(handled_class == MPI_ERR_RANK .and. handled_win == win, 'handler')
  call MPI_Errhandler_free(handler, error)
  call MPI_Win_unlock_all(win, error)

  call MPI_Type_free(gapped, error)
  call MPI_Win_free(win, error)
  call check(win == MPI_WIN_NULL .and. deleted == 142, 'free')
  call MPI_Finalize(error)
  if (rank == 0) print '(a)', 'all right'
end program
