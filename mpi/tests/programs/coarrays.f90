! Coarrays, which OpenCoarrays turns into one-sided calls.
program coarrays
  use, intrinsic :: iso_fortran_env
  implicit none
  integer :: row(6)[*], guarded[*], me, left, right, old, i
  integer(atomic_int_kind) :: tickets[*]
  real(real64), allocatable :: grid(:, :)[:]
  real(real64) :: corner(2, 2)
  type(lock_type) :: guard[*]
  type(event_type) :: arrived[*]

  me = this_image()
  left = modulo(me - 2, num_images()) + 1
  right = modulo(me, num_images()) + 1
  row = 0
  guarded = 0
  call atomic_define(tickets, 0)
  allocate (grid(4, 4)[*])
  grid = reshape([(100 * me + i, i = 1, 16)], [4, 4])
  sync all

  row(1:5:2)[right] = [me, 7, 8]
  event post (arrived[right])
  event wait (arrived)
  if (any(row /= [left, 0, 7, 0, 8, 0])) error stop 'strided put'
  corner = grid(3:4, 3:4)[right]
  if (any(corner /= 100 * right + reshape([11, 12, 15, 16], [2, 2]))) error stop 'strided get'

  do i = 1, 20
    call atomic_fetch_add(tickets[1], 1, old)
    lock (guard[1])
    guarded[1] = guarded[1] + 1
    unlock (guard[1])
  end do
  sync all
  call atomic_ref(old, tickets[1])
  if (old /= 20 * num_images()) error stop 'atomic'
  if (guarded[1] /= 20 * num_images()) error stop 'lock'
  deallocate (grid)
  if (me == 1) print '(a)', 'all right'
end program
