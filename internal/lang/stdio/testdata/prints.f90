! Prints a line with other units open, closes descriptor 3, and sleeps.
program prints
  use iso_c_binding
  interface
    subroutine close_descriptor(fd) bind(c, name="close")
      import c_int
      integer(c_int), value :: fd
    end subroutine
  end interface
  integer :: unit
  print "(a)", "out"
  do unit = 10, 20
    open (unit, status="scratch")
    write (unit, *) "elsewhere"
  end do
  call close_descriptor(3)
  call sleep(1000)
end program
